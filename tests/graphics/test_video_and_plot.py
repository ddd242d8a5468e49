from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from agent.showing import reel
from helpers import CARTPOLE


@pytest.mark.parametrize(("name", "codec"), [("game.mp4", "h264"), ("game.GIF", "gif")])
@pytest.mark.usefixtures("two_cores")
def test_a_video_shows_the_game_and_leaves_the_scores_alone(cli, pong_run, name, codec):
    words = (f"checkpoint={pong_run}", "episodes=2", "epsilon=0.5", "sticky=0.25")
    assert cli("eval", *words, f"video={name}", "video_seconds=1").out == cli("eval", *words).out
    with av.open(name) as video:
        assert video.streams.video[0].codec.name == codec
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode()]
        assert video.duration == pytest.approx(1e6, rel=0.1)
    np.testing.assert_allclose(frames[-1][200, 50], [144, 72, 17], atol=12)  # Pong's brown court
    assert (frames[0] != frames[-1]).any()


def test_saliency_shows_in_a_video_and_leaves_the_scores_alone(cli, refused, pong_run):
    words, pictures = (f"checkpoint={pong_run}", "episodes=1"), []
    for saliency in (True, False):
        outcome = cli("eval", *words, f"saliency={saliency}", "video=v.gif", "video_seconds=1")
        with av.open("v.gif") as video:
            pictures.append([*video.decode()][-1].to_ndarray(format="rgb24").astype(int))
        assert outcome.out["scores"] == cli("eval", *words).out["scores"]
    assert np.abs(pictures[0] - pictures[1])[:, :300].max() > 50
    assert "video=" in refused("eval", *words, "saliency=true")


def test_weights_alone_have_nothing_to_plot(cli, refused, cartpole_run):
    cli("export", f"checkpoint={cartpole_run}", "to=agent.zip")
    assert "nothing to plot" in refused("inspect", "checkpoint=agent.zip", "plot=plot.png")


def test_a_gymnasium_task_is_recorded_game_by_game(cli, cartpole_run):
    words = (f"checkpoint={cartpole_run}", "episodes=7", "epsilon=0.9")
    scores = cli("eval", *words, "video=game.mp4").out["scores"]
    assert scores == cli("eval", *words).out["scores"]
    with av.open("game.mp4") as video:
        assert video.streams.video[0].frames == sum(scores) + 7


@pytest.mark.parametrize(
    ("word", "message"),
    [("watch=true", "video="), ("video=x.avi", ".mp4 or .gif"), ("video=no/x.mp4", "no folder")],
)
def test_bad_wishes_are_refused_before_any_game(refused, pong_run, word, message):
    err = refused("eval", f"checkpoint={pong_run}", word)
    assert message in err and "Playing" not in err


def test_a_task_that_cannot_render_is_refused(cli, refused):
    cli("train", *CARTPOLE, "env=toy_envs:Toy-v0", "steps=8")
    assert "rgb_array" in refused("eval", "env=toy_envs:Toy-v0", "video=x.mp4")
    assert not list(Path().glob("*mp4*"))


@pytest.mark.parametrize(
    ("run", "part"), [("pong_run", ""), ("cartpole_run", ""), ("pong_run", "best")]
)
def test_plots_are_drawn(cli, request, run, part):
    cli("inspect", f"checkpoint={request.getfixturevalue(run) / part}", "plot=plot.png")
    picture = Image.open("plot.png")
    assert picture.size == (1400, 450 if part else 1100)
    assert (31, 119, 180) in {colour for _, colour in picture.convert("RGB").getcolors(10**6)}


def test_a_reel_shows_the_first_and_last_ages_side_by_side(cli, cartpole_run):
    ages = cli("reel", f"checkpoint={cartpole_run}", "to=reel.mp4", "ages=3", "seconds=1").out[
        "ages"
    ]
    assert [age["step"] for age in ages][::2] == [0, 1200]
    with av.open("reel.mp4") as video:
        assert next(video.decode()).width > 3 * 320


def test_a_reel_passes_over_a_snapshot_that_is_close_to_the_last():
    steps = [0, 250, 500, 1000, 2000, 4000, 4500, 4900, 5000]
    assert reel.spread(steps, 4) == [0, 500, 2000, 5000]  # nearest to 0, 1/9, 4/9 and 9/9 of it
    assert reel.spread(steps, 1) == [5000]
    assert reel.spread(steps, 20) == steps


@pytest.mark.parametrize("words", [("play", "env=Pong"), ("train", "env=Pong", "watch=true")])
def test_with_no_display_a_window_offers_a_video(refused, words):
    assert "video=" in refused(*words)
