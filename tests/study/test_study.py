import itertools
import json
import re
import shutil
from pathlib import Path

import matplotlib
import pytest
import yaml

import agent
from agent.envs.atari import GAMES
from agent.study import runs
from helpers import ATARI, ROOT


def write_run(name, env, seed, scores, finished=True, epsilon=0.001, **keys):
    run = Path("study", name)
    run.mkdir(parents=True)
    (run / "config.yaml").write_text(yaml.safe_dump({"env": env, "seed": seed, "steps": 90} | keys))
    lines = [{"kind": "episode", "step": step, "score": step / 10} for step in (20, 50, 80)]
    lines += [
        {"kind": "eval", "step": 90, "mean": s, "protocol": {"epsilon": epsilon}} for s in scores
    ]
    lines += [{"kind": "end", "step": 90, "finished": finished}]
    (run / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return run


@pytest.fixture
def study():
    write_run("a", "Pong", 1, [21, 14.6])
    write_run("b", "Pong", 2, [-20.7])
    write_run("c", "Breakout", 1, [59.3])


def test_the_report_uses_each_runs_last_evaluation(cli, study):
    report = cli("report", "runs=study").out
    assert (report["games"]["Pong"]["runs"], report["games"]["Pong"]["mean"]) == (
        2,
        pytest.approx(-3.05),
    )
    overall = report["overall"]
    assert [overall["mean"], overall["median"], overall["iqm"]] == pytest.approx([1.25, 1.25, 1])
    assert overall["interval"] == [1, 1]  # no width: one game has a single run


def test_odd_runs_are_listed_and_never_mixed_in(cli, study):
    write_run("unfinished", "Pong", 3, [99], finished=False)
    write_run("other-rules", "Pong", 4, [99], epsilon=0.5)
    write_run("other-lr", "Pong", 1, [99], lr=0.5)
    (write_run("torn", "Pong", 5, [99]) / "metrics.jsonl").write_text("{oops\n")
    shutil.copytree("study/a", "study/copy")
    report = cli("report", "runs=study").out
    assert report["games"]["Pong"]["scores"] == [14.6, -20.7]
    assert [each["name"] for each in report["configurations"]] == [
        "lr=0.0001",
        "lr=0.5",
    ]
    assert {run["run"]: run["reason"].split()[0] for run in report["left_out"]} == {
        "unfinished": "unfinished,",
        "other-rules": "evaluated",
        "torn": "unfinished,",
        "copy": "the",
    }


def test_the_page_is_self_contained_and_names_are_text(cli, study):
    write_run("<img src=x onerror=alert(1)>", "Pong", 3, [0], finished=False)
    write_run("d", "<script>$x^$:Env-v0", 1, [0])
    table = cli("report", "runs=study", "to=report.html", as_json=False).out
    page = Path("report.html").read_text()
    assert "&lt;img src=x" in page and "&lt;script&gt;" in page
    assert not any(text in page for text in ("<img src=x", "<script", "http:", "https:"))
    assert page.count("data:image/png") >= 5  # curves by steps and by minutes, and the rest
    assert "59.3" in table and "59.3" in page


def sweep_of(configurations, seeds=(1, 2, 3)):
    for number in range(configurations):
        for seed in seeds:
            run = write_run(
                f"{number}-{seed}",
                "CartPole-v1",
                seed,
                [100 * number + seed],
                lr=(1 + number) / 1000,
            )
            early = {"kind": "eval", "step": 45, "mean": seed, "cut_short": 5}
            log = run / "metrics.jsonl"
            log.write_text(
                json.dumps(early)
                + "\n"
                + log.read_text().replace('"protocol"', '"cut_short": 9, "protocol"')
            )


def test_a_report_fits_a_terminal_and_says_only_what_applies():
    sweep_of(4)
    write_run("long", "CartPole-v1", 1, [5], wrappers=["some.module:" + "Wrapper" * 30])
    text = str(agent.report("study"))
    assert max(map(len, text.splitlines())) <= 120
    assert not any(words in text for words in ("Atari", "human", "limit", "[0.00, 0.00]", "gamma"))


def test_the_figure_ends_at_the_tables_scores():
    sweep_of(2)
    report = agent.report("study")
    (axes,) = report.figure().axes
    assert [line.get_xydata().tolist() for line in axes.lines] == [
        [[45, 2], [90, 2]],
        [[45, 2], [90, 102]],
    ]
    assert report.games["CartPole-v1"]["mean"] == 2
    low, high = report.games["CartPole-v1"]["curve"]["intervals"][-1]
    assert low == pytest.approx(2 - 4.303 / 3**0.5, abs=1e-3) and high > 2 + 4.303 / 3**0.5
    assert [text.get_text() for text in report.figure().legends[0].texts] == [
        "lr=0.001",
        "lr=0.002",
    ]


def test_a_report_grows_with_its_configurations_and_no_faster():
    sweep_of(30, seeds=[1])
    report = agent.report("study")
    assert len(report.improvement) == 29 and len(str(report).splitlines()) < 110


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("t.tex", rb"a\_b\textbackslash{}input\{x\}\$\%\textless{}i\textgreater{}\textbar{}"),
        ("t.md", rb"a\_b\\input{x}\$%&lt;i&gt;\|"),
        ("f.pdf", b"%PDF"),
        ("f.png", b"PNG"),
        ("f.svg", b"<svg"),
    ],
)
def test_files_for_a_paper_keep_names_as_text(cli, name, wanted):
    write_run("odd", r"a_b\input{x}$%<i>|:Env-v0", 1, [3])
    cli("report", "runs=study", f"to={name}")
    assert wanted in Path(name).read_bytes()


def test_what_a_run_works_out_for_itself_does_not_split_a_released_study():
    (only,) = agent.report(ROOT / "tests/fixtures/v3/study").configurations
    assert only["overall"]["games"] == 3
    assert [entry["runs"] for entry in only["games"].values()] == [2, 2, 2]


def test_a_stack_that_the_user_chose_is_another_configuration(cli):
    words = (*ATARI, "warmup=1000", "memory.capacity=1000", "steps=0", "game.max_steps=500")
    words += ("eval.every=1b", "eval.final_episodes=1")
    Path("two.yaml").write_text("game: {stack: 2}\nloss: {shift: 0}")
    cli("train", *words, "env=Freeway", "run=study/a")
    cli("train", *words, "env=Pong", "run=study/b")
    cli("train", *words, "env=Pong", "recipe=two.yaml", "run=study/c")
    found = {each["name"]: list(each["games"]) for each in agent.report("study").configurations}
    assert found == {
        "game.stack=auto loss.shift=auto": ["Freeway", "Pong"],
        "game.stack=2 loss.shift=0": ["Pong"],
    }


def test_each_games_own_demonstrations_make_one_configuration():
    for game in ("Pong", "Boxing"):
        write_run(game, game, 1, [1], demonstrations=f"/home/someone/{game}.sqlite")
        write_run(f"{game}-alone", game, 1, [1])
    found = {each["name"]: len(each["games"]) for each in agent.report("study").configurations}
    assert found == {"demonstrations=given": 2, "demonstrations=None": 2}


def test_a_figure_needs_no_latex_whatever_the_users_settings(study, monkeypatch):
    monkeypatch.setitem(matplotlib.rcParams, "text.usetex", True)
    monkeypatch.setenv("PATH", "")
    agent.report("study", to="f.png")
    assert Path("f.png").stat().st_size


def paper_study(games=("Pong", "Breakout", "Qbert"), seeds=3):
    for game, seed, n_step in itertools.product(games, range(seeds), (1, 3)):
        score = (10 + seed) * n_step
        write_run(f"{game}-{seed}-{n_step}", game, seed, [score], n_step=n_step)


def test_identical_configurations_have_no_winner():
    for seed, (one, other) in enumerate([(10, 13), (11, 14), (12, 15)]):  # as luck may have it
        write_run(f"a{seed}", "Pong", seed, [one], lr=0.001)
        write_run(f"b{seed}", "Pong", seed, [other], lr=0.002)
    report = agent.report("study")
    (compared,) = report.improvement
    assert compared["interval"][0] < 0.5 < compared["interval"][1] and not compared["decided"]
    assert "cannot" in str(report) and f"{compared['more_seeds']} more" in str(report)


@pytest.mark.parametrize("name", ["t.tex", "t.md", "t.csv", "t.html", "t.svg"])
def test_the_baseline_and_labels_reach_every_output(cli, name, monkeypatch):
    monkeypatch.setitem(matplotlib.rcParams, "svg.fonttype", "none")
    paper_study()
    words = ("baseline=n_step=3", "labels={n_step=3: Ours, n_step=1: Theirs}", f"to={name}")
    report = cli("report", "runs=study", *words).out
    assert [(each["of"], each["over"]) for each in report["improvement"]] == [("Theirs", "Ours")]
    effect = report["effects"]["n_step"]
    assert (effect["from"], effect["runs"], effect["ratio"]) == (3, 18, pytest.approx(1 / 3))
    text = Path(name).read_text()
    assert text.index("Ours") < text.index("Theirs")


def test_a_baseline_that_is_not_there_lists_those_that_are(refused):
    paper_study()
    assert "'n_step=1', 'n_step=3'" in refused("report", "runs=study", "baseline=n_step=5")


def test_a_papers_table_has_references_aggregates_and_protocol():
    paper_study()
    agent.report("study", to="t.md")
    text = Path("t.md").read_text()
    assert re.search(r"Pong +\| +-20.7 +\| +14.6 +\| +11.0 ± 1.00 +\| +33.0 ± 3.00", text)
    assert all(words in text for words in ("IQM", "Median", "Optimality gap", "epsilon=0.001"))


@pytest.mark.parametrize("games", [["Pong"], GAMES[:57]], ids=len)
def test_each_figure_fits_a_page(games):
    paper_study(games, seeds=2)
    report = agent.report("study")
    for kind in ("curves", "aggregates", "profile", "efficiency"):
        width, height = report.figure(kind).get_size_inches()
        assert width <= 7.5 and height <= 10


def test_jobs_that_have_not_run_are_named():
    paper_study()
    Path("study/.hydra").mkdir()
    runs.note_jobs(Path("study"), ["Pong-0-1", "Pong-3-1"])
    assert agent.report("study").left_out == [{"run": "Pong-3-1", "reason": "not started"}]
