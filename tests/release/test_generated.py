from scripts import stubs, supported


def test_the_page_is_current():
    assert supported.PAGE.read_text(encoding="utf-8") == supported.page(), "run: make generate"


def test_the_stubs_are_current():
    written = {path.name: path.read_text(encoding="utf-8") for path in stubs.FOLDER.glob("*.pyi")}
    assert written == stubs.stubs(), "run: make generate"
