"""However a tool writes VOC's XML and lists, they hold the same objects."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmext.data import VocFolders
from mmext.data.folders import read_list
from mmext.data.limits import MOST_XML_BYTES
from mmext.errors import UserError
from tests.data.test_detection import CLASSES, box, objects, voc

CORNERS = st.tuples(st.integers(1, 9), st.integers(1, 9), st.integers(11, 40), st.integers(11, 30))
LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))


def reread(root, **options):
    return VocFolders(data_root=root, metainfo=CLASSES, **{"split": "x", **options})


@given(st.lists(st.tuples(st.integers(0, 1), CORNERS, st.booleans()), max_size=4), st.randoms(use_true_random=False))
def test_any_export_gives_the_same_objects(tmp_path_factory, listed, random):
    def body(label, corners, difficult):
        flags = ["1", "True", " 1.0 "] if difficult else ["0", "", "false", "Unspecified", None]
        flag = random.choice(flags)
        parts = [
            f"<name>{random.choice([str, str.title, ' {}  '.format])(CLASSES['classes'][label])}</name>",
            box(*(random.choice(["{}", "{:.2f}", "\n {} "]).format(value) for value in corners)),
            "" if flag is None else f"<difficult>{flag}</difficult>",
            f"<part><name>head</name>{box(2, 2, 3, 3)}</part>",
        ]
        return f"<object>{''.join(random.sample(parts, 4))}</object>"

    root = tmp_path_factory.getbasetemp() / "voc"
    if not root.exists():
        voc(root)
    size = random.choice(
        ["", *(f"<size><width>{w}</width><height>{h}</height></size>" for w, h in ((0, 0), (40.0, 30)))]
    )
    encoding, namespace = random.choice(["utf-8", "utf-8-sig", "utf-16"]), random.choice(["", ' xmlns="urn:voc"'])
    text = f"<annotation{namespace}>\n{size}{''.join(body(*one) for one in listed)}</annotation>"
    (root / "Annotations" / "a.xml").write_text(text, encoding, newline="\r\n")
    dataset = reread(root)
    assert objects(dataset) == [(label, [a - 1, b - 1, c, d], hard) for label, (a, b, c, d), hard in listed]
    assert [dataset.get_data_info(0)[side] for side in ("width", "height")] == [40, 30]


@given(
    st.lists(st.sampled_from(["a", "000007", "été b", "sub/c", "d.1"]), unique=True),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n", " \r\n\r\n", ".JPG\r"]),
)
def test_any_list_gives_the_same_names(tmp_path_factory, names, encoding, ending):
    path = tmp_path_factory.getbasetemp() / "list.txt"
    path.write_bytes(
        "".join(name.replace("/", "\\").replace("é", "e\u0301") + ending for name in names).encode(encoding)
    )
    assert read_list(path, dict.fromkeys(names)) == names


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f'<!DOCTYPE a [<!ENTITY e0 "ha">{LAUGHS}]><annotation>&e9;</annotation>', "declares an entity"),
        ("<annotation>" + "<a>" * 10_000 + "</a>" * 10_000 + "</annotation>", "limit of 32 levels"),
        ("<annotations><image><box/></image></annotations>", "starts with <annotations>"),
        ("<annotation><object><name>cat</name></object></annotation>", "0 <bndbox>"),
        ("<annotation><path>R&D</path></annotation>", "&amp;"),
        ("<annotation><object><name>ca", "no element found"),
    ],
    ids=range(6),
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_file_that_is_not_voc_is_refused(tmp_path, text, message, encoding):
    voc(tmp_path)
    (tmp_path / "Annotations" / "a.xml").write_text(text, encoding)
    with pytest.raises(UserError, match=rf"a\.xml.*{message}"):
        reread(tmp_path)


def test_a_huge_or_missing_file_and_a_name_scored_twice_are_refused(tmp_path):
    voc(tmp_path)
    with pytest.raises(UserError, match="share the name a"):
        reread(tmp_path, split="x+x", test_mode=True)
    os.truncate(tmp_path / "Annotations" / "a.xml", MOST_XML_BYTES + 1)
    with pytest.raises(UserError, match="limit of 16 MiB"):
        reread(tmp_path)
    (tmp_path / "Annotations" / "a.xml").unlink()
    with pytest.raises(UserError, match=r"has no a\.xml"):
        reread(tmp_path)
