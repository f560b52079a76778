import bz2
import codecs
import gzip
import io
import itertools
import os
import pickle
import random
import tracemalloc

import pytest

from fairseq_caps.errors import UsageError
from fairseq_caps.text.lines import (
    TextError,
    iter_lines,
    iter_stream,
    read_input,
    read_lines,
)

LINES = ["Grüße aus 上海 😀", "", "a\rb\u2028c\x85d\x0ce", " padded\t", "the last"]
TEXT = "\n".join(LINES) + "\n"
FORMS = {
    "clean": TEXT.encode(),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "mark": TEXT.encode("utf-8-sig"),
    "unfinished": TEXT[:-1].encode(),
    "utf-16": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": f"\ufeff{TEXT}".encode("utf-16-be"),
    "utf-32": TEXT.encode("utf-32"),
    "gzip": gzip.compress(TEXT.encode()),
    "gzip of utf-16": gzip.compress(TEXT.encode("utf-16")),
    "gzip members": gzip.compress(TEXT[:9].encode()) + gzip.compress(TEXT[9:].encode()) + b"\0\0",
}


class Pipe:
    """Gives one of `pieces` at each read."""

    def __init__(self, pieces):
        self.pieces = iter(pieces)

    def read(self, size):
        return next(self.pieces, b"")


def read(data, **options):
    return list(iter_stream(io.BytesIO(data), "f.txt", **options))


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_alike_however_it_arrives(form, tmp_path):
    data = FORMS[form]
    (tmp_path / "f").write_bytes(data)
    assert read_lines(tmp_path / "f") == read_input(tmp_path / "f") == LINES
    assert list(iter_stream(Pipe(bytes([byte]) for byte in data), "pipe")) == LINES


@pytest.mark.parametrize("codec", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", [TEXT, "Индия и Япония\n" * 2])
def test_utf16_with_no_mark_is_refused_until_it_is_named(text, codec):
    with pytest.raises(UsageError, match=r"f\.txt, line 1: .*--encoding NAME"):
        read(text.encode(codec))
    assert read(text.encode(codec), encoding=codec) == text.split("\n")[:-1]


@pytest.mark.parametrize("text", ["a\0b\0c d\ne\n", "Индия и Япония\0\n"])
def test_stray_zero_bytes_are_not_utf16(text):
    assert read(text.encode()) == text.split("\n")[:-1]


def test_the_name_decides_nothing(tmp_path):
    (tmp_path / "unpacked.gz").write_text("BZh\n")
    assert read_lines(tmp_path / "unpacked.gz") == ["BZh"]


@pytest.mark.parametrize(
    ("data", "lines"), [(b"", []), (b"\xef\xbb\xbf", []), (b"\n", [""]), (b"a\n\n", ["a", ""])]
)
def test_empty_lines_count(data, lines):
    assert read(data) == lines


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_lines_that_straddle_blocks(pack):
    rng = random.Random(0)
    lines = ["é语x"[rng.randrange(3)] * rng.choice([0, 5, 900, 70_000]) for _ in range(60)]
    assert read(pack("\r\n".join([*lines, ""]).encode())) == lines


def test_a_line_is_given_before_the_next_is_read():
    pipe = Pipe([b"\n", b"a\nb", b"\n", b"unread"])
    assert list(itertools.islice(iter_stream(pipe, "pipe"), 3)) == ["", "a", "b"]
    assert list(pipe.pieces) == [b"unread"]


@pytest.mark.parametrize("codec", ["utf-8", "utf-16"])
def test_a_real_pipe_is_not_waited_for_nor_closed(codec):
    reading, writing = os.pipe()
    os.set_blocking(reading, False)  # a read too many finds nothing, in place of hanging
    with open(reading, "rb") as source, open(writing, "wb", buffering=0) as sink:
        encoder, lines = codecs.getincrementalencoder(codec)(), iter_stream(source, "pipe")
        for line in LINES:
            sink.write(encoder.encode(f"{line}\r\n"))
            assert next(lines) == line
        lines.close()
        assert not source.closed


def test_gzip_is_unpacked_as_it_comes():
    packed = gzip.compress(b"a line\n" * 200_000, 0)
    pipe = Pipe(packed[start : start + 4096] for start in range(0, len(packed), 4096))
    assert next(iter_stream(pipe, "pipe")) == "a line"
    assert len(b"".join(pipe.pieces)) > len(packed) / 2


def test_gb2312_is_read_as_gb18030():
    assert read("朱镕基𠀀\n".encode("gb18030"), encoding="GB2312") == ["朱镕基𠀀"]


@pytest.mark.parametrize(
    ("option", "saved_as"),
    [
        ("de=cp1252", "cp1252"),
        ("ref.de=cp1252", "cp1252"),
        ("en=gb18030, sets/*.de=cp1252", "cp1252"),
        ("{path}=cp1252", "cp1252"),
        ("en=cp1252,hyp.de=cp1252,other/ref.de=cp1252,f.de=cp1252", "utf-8"),
        ("ref.de=utf-8,de=cp1252", "utf-8"),
        ("de=cp1252", "utf-8-sig"),
        ("ref.de=cp1252", "utf-16"),
    ],
)
def test_an_encoding_applies_to_what_it_names_unless_there_is_a_mark(tmp_path, option, saved_as):
    path = tmp_path / "[1]" / "sets" / "ref.de"
    path.parent.mkdir(parents=True)
    path.write_bytes("Grüße\n".encode(saved_as))
    assert read_input(path, encoding=option.format(path=path)) == ["Grüße"]


@pytest.mark.parametrize("option", ["cp1252", "=cp1252", "zh=gb18030,cp1252"])
def test_an_encoding_that_names_no_file_or_language_is_refused(tmp_path, option):
    (tmp_path / "f").write_bytes("Grüße\n".encode())
    with pytest.raises(UsageError, match="as in FILE=cp1252 or LANG=cp1252"):
        read_input(tmp_path / "f", encoding=option)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (b"ok\n" * 30_000 + b"gr\xfc\xdfe\n", {}, "f.txt, line 30,001: 0xfc .*--encoding"),
        (b"a\rb\n" + b"c" * 70_000 + b"\xff\n", {}, "line 2: 0xff"),
        (b"ok\n\xe4\xb8", {}, "line 2: 0xe4b8"),
        ("中\n文\n".encode("gbk") + b"\xff\n", {"encoding": "gbk"}, "line 3: .*GB18030"),
        ("a\nb".encode("utf-16")[:-1], {}, "line 2: .*UTF-16"),
        (b"a", {"encoding": "base64"}, "unknown encoding"),
        (gzip.compress(b"a\nb\n")[:-3], {}, "f.txt: .*truncated after line 2"),
        (gzip.compress(b"a\n")[:-8] + bytes(8), {}, "damaged"),
        (bz2.compress(b"a\n"), {}, "bzip2 archive"),
        (b"one\rtwo\r", {}, "carriage returns alone"),
        ("abcd\r\nabcé\n".encode(), {"max_bytes": 4}, "line 2: .*limit of 4 bytes"),
        (b"abcd\nabcde", {"max_bytes": 4}, "line 2: .*limit"),
        (b"abcd" + b"\r" * 99 + b"e\n", {"max_bytes": 4}, "line 1: .*limit"),
    ],
    ids=itertools.count(),
)
def test_faults_name_the_place(data, options, message):
    with pytest.raises(UsageError, match=message):
        read(data, **options)


def test_an_error_keeps_its_place_in_another_process():
    with pytest.raises(TextError) as caught:
        read(b"a\nb\n\xffc\nd\n")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.path, error.line) == ("f.txt", 3)
    assert error.problem.startswith("0xff is not valid UTF-8;")
    assert str(error) == str(caught.value)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UsageError, match=r"cannot read .*absent: No such file"):
        read_lines(tmp_path / "absent")


def test_an_endless_line_is_never_held(tmp_path):
    (tmp_path / "f").write_bytes(gzip.compress(b"ok\n" + b"x" * 20_000_000, 1))
    tracemalloc.start()
    try:
        with pytest.raises(UsageError, match="line 2: longer"):
            list(iter_lines(tmp_path / "f", max_bytes=100_000))
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()
