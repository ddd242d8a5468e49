from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from agent.core import delimited
from agent.core.errors import UserError
from agent.exchange import csv_file
from agent.exchange.experience import Header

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
        ("x,y,reward,action,done,a,b\n" + CLEAN, "line 1: action is column 4"),
        ("1," * 600_000, "line 1: it is longer than the limit"),
    ],
    ids=lambda text: text[-20:],
)
def test_a_faulty_line_is_named(text, message):
    with pytest.raises(UserError, match=message):
        read(text)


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
