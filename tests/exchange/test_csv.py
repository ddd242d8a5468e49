from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from agent.core import delimited, machine
from agent.core.errors import UserError
from agent.exchange import csv_file
from agent.exchange.experience import Header
from helpers import CARTPOLE, ROOT, weights

HEADER = Header("Toy", ["left", "right"], np.zeros(2, np.float32))
CLEAN = "0.01,-0.02,1,1,0,0.5,0.25\n0.5,0.25,0,-1.5,1,2,3e-05\n7,8,0,0,0,9,10\n"
NAMES = "x,y,action,reward,terminated,next x,next y\n"


def read(text, encoding="utf-8"):
    Path("steps.csv").write_bytes(text.encode(encoding))
    with closing(csv_file.CsvSource(Path("steps.csv"), HEADER)) as source:
        return np.concatenate(list(source.rows(False, 100)))


def test_a_line_continues_the_one_before_only_from_its_next_observation():
    rows = read(CLEAN)
    expected = np.float32([[0.01, -0.02], [0.5, 0.25], [2, 3e-5], [7, 8], [9, 10]])
    np.testing.assert_array_equal(rows["frame"], expected)
    assert rows[["action", "reward", "first", "terminal"]].tolist() == [
        *((0, 0, True, False), (1, 1, False, False), (0, -1.5, False, True)),
        *((0, 0, True, False), (0, 0, False, False)),
    ]


def rearranged(header, order):
    rows = (line.split(",") for line in CLEAN.split())
    return "\n".join([header, *(",".join(row[at] for at in order) for row in rows)])


def indexed(text, name):
    labels = [name, *map(str, range(text.count("\n")))]
    return "".join(
        f"{label},{line}\n" for label, line in zip(labels, text.splitlines(), strict=False)
    )


SAVED_AS = {
    "header": NAMES + CLEAN,
    "numbered header": "0,1,2,3,4,5,6\n" + CLEAN,
    "repeated header": NAMES + CLEAN.replace("\n7", f"\n{NAMES}7"),
    "title": "CartPole run 3, 2026\n\n" + NAMES + CLEAN,
    "title of numbers": "Run 3 2026 12 25\n" + CLEAN,
    "padded title": "My steps,,,,,,\n,,,,,,\n" + CLEAN,
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "blank lines": "\n" + CLEAN.replace("\n", "\n \n"),
    "spaces": CLEAN.replace(",", " , "),
    "only spaces": CLEAN.replace(",", "  "),
    "booleans": CLEAN.replace("1,1,0,", "1,1,False,").replace("-1.5,1", "-1.5,TRUE"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
    "quoted": "".join(f'"{line}"\n'.replace(",", '","') for line in CLEAN.split()),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "whole numbers as floats": CLEAN.replace("1,1,0,", "1.0,1.0,0.0,"),
    "no last newline": CLEAN.strip(),
    "counted names": "V1,V2,V3,V4,V5,V6,V7\n" + CLEAN,
    "short names": rearranged("o0,o1,act,is_done,rew,next_o0,next_o1", [0, 1, 2, 4, 3, 5, 6]),
    "next first": rearranged("next_x,next_y,action,reward,done,x,y", [5, 6, 2, 3, 4, 0, 1]),
    "sorted names": rearranged("A,D,R,S'2,S'10,S2,S10", [2, 4, 3, 5, 6, 0, 1]).replace(
        "'", "_new_"
    ),
    "numbered back to front": rearranged(
        "obs[1],obs[0],action,reward,terminal,next_obs[0],next_obs[1]", [1, 0, 2, 3, 4, 5, 6]
    ),
    "unpaired names": rearranged("x,y,reward,action,done,a,b", [0, 1, 3, 2, 4, 5, 6]),
    "an index": indexed(NAMES + CLEAN, ""),
    "an index, read and saved again": indexed(NAMES + CLEAN, "Unnamed: 0"),
    "an index and no names": indexed("0,1,2,3,4,5,6\n" + CLEAN, ""),
    "notes": (NAMES + CLEAN).replace("\n", ",a note\n", 2),
    "a title with first in it": "My first demonstrations\n" + NAMES + CLEAN,
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_ordinary_ways_of_saving_read_the_same(form):
    assert read(SAVED_AS[form]).tobytes() == read(CLEAN).tobytes()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "1,2,0,0,0,3\n", "line 4: found 6 fields"),
        ("1,2,0,0,0,3\n" + CLEAN, "line 1: found 6 fields"),
        ("1,oops,0,0,0,3,4\n" + CLEAN, "line 1: field 2 is 'oops'"),
        (NAMES + "1,2,0,nan,0,3,4\n", "line 2: field 4 is 'nan'"),
        (CLEAN + "1,,0,0,0,3,4\n", "line 4: field 2 is ''"),
        (NAMES + "#DIV/0!,2,0,0,0,3,4\n", "line 2: field 1 is '#DIV/0!'"),
        (CLEAN + "1,2,2,0,0,3,4\n", "line 4: action 2"),
        (CLEAN + "1,2,0.5,0,0,3,4\n", "line 4: action 0.5"),
        (CLEAN + "1,2,0,0,3,3,4\n", "line 4: terminated is 3"),
        ("1.5;1,234;0;0;0;3;4\n", "line 1: numbers have both"),
        ('1,2,0,0,0,3,4\n1,2,0,"1,500",0,3,4\n', "line 2: the cell '1,500' may mean 1500 or 1.5"),
        ("1;2;0;1.500;0;3;4\n", "line 1: the cell '1.500' may mean 1500 or 1.5"),
        (CLEAN + "1,2,0,1,500,0,3,4\n", "line 4: found 8 fields"),
        ("NA,NA,NA,NA,NA,NA,NA\n" + CLEAN, "line 1: field 1 is 'NA'"),
        (NAMES + "NA,NA,NA,NA,NA,NA,NA\n" + CLEAN, "line 2: field 1 is 'NA'"),
        ("x,x,x,x,x,x,x\n" + CLEAN, "line 1: field 1 is 'x'"),
        ("x,y,act,reward,not_done,next_x,next_y\n" + CLEAN, "which column is terminated"),
        ("x,y,action,act,reward,done,next_x,next_y\n", "both action and act may be the action"),
        ("x,y,u,v,action,reward,done\n" + CLEAN, "and no column for the next one"),
        ("1," * 600_000, "line 1: it is longer than the limit"),
    ],
    ids=lambda text: text[-20:],
)
def test_a_faulty_line_is_named(text, message):
    with pytest.raises(UserError, match=message):
        read(text)


def test_a_time_limit_is_no_ending_though_done_is_set():
    header = "x,y,action,reward,done,truncated,next_x,next_y\n"
    rows = read(header + "1,2,0,0,1,1,3,4\n3,4,0,0,1,0,5,6\n")
    assert rows["first"].tolist() == [True, False, True, False]
    assert rows["terminal"].tolist() == [False, False, False, True]


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("format_version,1", "format_version,1,Unnamed: 2,Unnamed: 3"),
        lambda text: indexed(text, ""),
        lambda text: indexed(text.partition("\n")[2], ""),
        lambda text: text.replace(",", "\t"),
    ],
    ids=["padded version", "index", "index and no version", "tabs"],
)
def test_a_table_that_went_through_pandas_reads_the_same(cli, change):
    clean = ROOT / "tests/fixtures/v2/table.csv"
    Path("saved.tsv").write_text(change(clean.read_text()))
    for name, source in (("clean", clean), ("saved", "saved.tsv")):
        cli("train", *CARTPOLE, f"memory.load={source}", "updates=2", f"run={name}")
    assert weights("clean") == weights("saved")


def test_a_title_does_not_make_a_file_a_table_of_another_kind(cli):
    names = "obs0,obs1,obs2,obs3,action,reward,done,next_obs0,next_obs1,next_obs2,next_obs3"
    Path("a.csv").write_text(f"My first demonstrations\n{names}\n1,2,3,4,0,1,0,5,6,7,8\n")
    assert "Loaded 1 transitions" in cli("train", *CARTPOLE, "memory.load=a.csv", "updates=1").err


def test_offline_learning_keeps_all_of_its_data_or_refuses(cli, refused, monkeypatch):
    steps = (f"{at},0,0,0,{at % 2},1,{int(at % 100 == 99)},{at + 1},0,0,0" for at in range(110_000))
    Path("log.csv").write_text("\n".join(steps))
    words = ("train", "env=CartPole-v1", "recipe=offline", "memory.load=log.csv", "eval.every=0")
    assert "Warning" not in cli(*words, "updates=1", "run=run").err
    cli("train", "resume=run", "updates=2")
    assert cli("inspect", "checkpoint=run").out["memory"]["size"] == 110_000
    monkeypatch.setattr(machine, "usable_ram", lambda: 105_000 * 96)
    assert "steps of memory.load need about" in refused(*words)


def test_a_comma_before_three_digits_is_a_decimal_mark_where_other_cells_show_it():
    assert read("1;2;0;1,500;0;3;4\n0,5;2;0;0;0;3;4\n")["reward"][1] == 1.5


def test_utf16_gets_a_remedy():
    with pytest.raises(UserError, match="Save the file as CSV UTF-8"):
        read(CLEAN, "utf-16")


def test_a_file_past_the_limit_is_refused_unread(refused):
    with Path("huge.csv").open("wb") as file:
        file.truncate(delimited.LARGEST_FILE + 10**9)
    assert "the limit is 4 GB" in refused("train", "env=CartPole-v1", "memory.load=huge.csv")
    assert not Path("checkpoints").exists()


def test_an_agent_learns_cartpole_from_an_exported_file_alone(cli):
    random_play = ("env=CartPole-v1", "steps=6000", "warmup=7000", "eval.every=0", "cores=1")
    cli("train", *random_play, "run=random")
    cli("export", "checkpoint=random", "to=random.csv")
    words = ("env=CartPole-v1", "memory.load=random.csv", "updates=800", "run=offline")
    trained = cli("train", *words).out
    assert (trained["updates"], trained["episodes"]) == (800, 0)
    assert cli("eval", "checkpoint=offline").out["mean"] > 66  # three times random play
