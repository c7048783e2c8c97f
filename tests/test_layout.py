from pathlib import Path


def test_the_operator_folder_hides_no_standard_module():
    folder = Path(__file__).parents[1] / "operator"
    assert folder.is_dir()
    assert not (folder / "__init__.py").exists()
