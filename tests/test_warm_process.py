"""A forked command is a fair stand-in for one in a new interpreter."""

import pytest

pytestmark = pytest.mark.slow

REPORT = """
import atexit, os, sys
atexit.register(print, "at exit")
print(__name__, sys.argv, os.getcwd(), os.environ["WORD"], repr(sys.stdin.read()))
print("fairseq_caps" in sys.modules, file=sys.stderr)
"""


@pytest.mark.parametrize(
    "ending",
    [
        "",
        "sys.exit(3)",
        "sys.exit('a message')",
        "sys.excepthook = lambda *_: print('hooked'); 1 / 0",
        "sys.stdout.flush(); os.kill(os.getpid(), 9)",
    ],
)
def test_a_fork_has_the_input_output_and_status_of_a_new_process(fairseq, tmp_path, ending):
    options = {"cwd": tmp_path, "env": {"WORD": "word"}, "input": "a\nb", "check": False}
    fresh, forked = (
        fairseq.python(REPORT + ending, "an argument", forked=forked, **options)
        for forked in (False, True)
    )
    assert "an argument" in fresh.stdout
    assert vars(forked) == vars(fresh)
