"""What a key file or variable lets in."""

import pytest

from tensorwire_service.runtime.settings import PREFIX, ROLES, Settings


@pytest.fixture(params=["variable", "file"])
def keys_in(request, tmp_path, monkeypatch):
    def read(text):
        if request.param == "file":
            (tmp_path / "keys").write_bytes(text.encode())
            monkeypatch.setenv(f"{PREFIX}ADMIN_KEYS_FILE", str(tmp_path / "keys"))
        else:
            monkeypatch.setenv(f"{PREFIX}ADMIN_KEYS", text)
        return Settings().keys("admin")

    return read


@pytest.mark.parametrize(
    "text",
    [
        "one,two",
        " one, two,\n",
        "one\ttwo",
        "# admin keys for the ops team\none\n# OLD (revoked)\n  #OLD\ntwo",
        "one # Ana's, until May\ntwo\t#Bo",
        "one,two,# three",
        "\ufeff# first\r\none\r\n\ufeff# second\r\ntwo\r\n",
        "# first\rone\rtwo",
        "# a form feed\x0cand a separator\u2028end no comment\none two",
        '"one,two"',
        '"one, two" # both',
        "'one' \"two\"",
    ],
)
def test_only_the_keys_are_keys(keys_in, text):
    assert keys_in(text) == ["one", "two"]


@pytest.mark.parametrize("keys", [["p#ss", "$w@rd!"], ["/b+c==", "-d_e"], ["clé"]])
def test_a_key_may_have_any_printable_character(keys_in, keys):
    assert keys_in(",".join(keys)) == keys_in("\n".join(f"{k} # why" for k in keys)) == keys


@pytest.mark.parametrize(
    "line",
    [
        "hush# for the ops team",
        "hush#old, revoked",
        "hush (revoked)",
        "hush - for ops",
        "// hush",
        "//hush",
        ";hush",
        "-- hush",
        "ops: hush",
        "- hush",
        "[hush]",
        '["hush","two"]',
        "export TENSORWIRE_ADMIN_KEYS=hush",
        '"hush is my phrase"',
        "${hush}",
        "$(cat hush)",
        "hush\x1b",
    ],
)
def test_what_may_not_be_a_key_is_refused_and_not_shown(keys_in, line):
    with pytest.raises(ValueError, match="line 2 of admin_keys") as caught:
        keys_in(f"one\n{line}")
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize("text", ["", " \n", ",", '""', "\ufeff", "# none yet\n#OLD"])
def test_a_setting_with_no_key_is_refused(keys_in, text):
    with pytest.raises(ValueError, match=r"admin_keys.* is set, but"):
        keys_in(text)


@pytest.mark.parametrize(
    "name", [*(f"{role}_keys{end}" for role in ROLES for end in ("", "_file")), "ssl_ca_certs"]
)
def test_an_empty_variable_is_refused_if_it_says_who_may_call(monkeypatch, name):
    monkeypatch.setenv(f"{PREFIX}PORT", "")
    assert Settings().port == 8000
    monkeypatch.setenv(PREFIX + name.upper(), "")
    with pytest.raises(ValueError, match=f"{name} is set, but empty"):
        Settings(no_auth=True)


def test_only_a_comment_may_be_in_another_encoding(tmp_path):
    (path := tmp_path / "keys").write_text("one # Zoë", "latin-1")
    assert Settings(api_keys_file=path).keys("api") == ["one"]
    path.write_text("one", "utf-16")
    with pytest.raises(ValueError, match=r"line 1 .* UTF-8"):
        Settings(api_keys_file=path)


@pytest.mark.parametrize("roles", [("api", "admin"), ("metrics", "api"), ("metrics", "admin")])
def test_a_key_has_one_role(roles):
    with pytest.raises(ValueError, match="both the {} and the {} keys".format(*roles)):
        Settings(**{f"{role}_keys": f"{role},same" for role in roles})
