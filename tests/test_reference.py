from tools.reference import PAGE, settings_page


def test_the_settings_page_is_not_stale():
    assert PAGE.read_text() == settings_page(), "run: python -m tools.reference"
