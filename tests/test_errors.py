import pickle

import pytest

from fairseq_caps.errors import NewerFormatError, OptionError, UsageError, check_format_version


@pytest.mark.parametrize(
    "error", [UsageError("bad"), OptionError("--lr", 0, "too low"), NewerFormatError("a.pt", 3, 2)]
)
def test_an_error_is_a_value_error_that_comes_whole_from_another_process(error):
    assert isinstance(error, ValueError)
    assert not isinstance(error, SystemExit)
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))


def test_an_option_is_named_as_its_caller_knows_it():
    keyword = OptionError("bpe_size", 0, "must be 1 or more")
    flag = keyword.renamed("--bpe-size")
    assert (flag.option, flag.value, flag.reason) == ("--bpe-size", 0, "must be 1 or more")
    assert str(flag) == "--bpe-size 0: must be 1 or more"
    assert str(keyword) == "bpe_size=0: must be 1 or more"


def test_older_versions_pass_and_a_newer_one_is_refused():
    for version in 1, 2:
        check_format_version("a.pt", version, 2)
    with pytest.raises(NewerFormatError, match=r"a\.pt has format version 3.* 2; upgrade") as found:
        check_format_version("a.pt", 3, 2)
    assert (found.value.source, found.value.version, found.value.newest) == ("a.pt", 3, 2)


@pytest.mark.parametrize("version", [None, 0, "1", 1.0, True])
def test_what_is_no_version_is_not_blamed_on_the_release(version):
    with pytest.raises(UsageError, match="no release has written"):
        check_format_version("a.pt", version, 2)
