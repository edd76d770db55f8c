from pytest_cefeval.tomlfile import TomlFile


def test_a_key_that_one_table_lacks_is_not_placed_in_the_next(tmp_path):
    path = tmp_path / "suite.toml"
    path.write_text('[[contestant]]\nagent = "a"\n\n[[contestant]]\nname = "b"\n')
    places = [TomlFile(path).place(["contestant", at, "name"]) for at in (0, 1)]
    assert places == [f"{path}:1", f"{path}:5"]
