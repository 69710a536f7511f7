from scripts import supported


def test_the_page_is_current():
    assert supported.PAGE.read_text(encoding="utf-8") == supported.page(), "run: python -m scripts.supported"
