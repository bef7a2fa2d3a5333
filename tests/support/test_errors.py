import pytest

from resnetkit.support.errors import UserError, import_extra, no_model, unknown


def test_a_missing_extra_gives_a_command_that_works_from_any_folder():
    with pytest.raises(UserError, match=r"Run: pip install onnx onnxruntime onnxscript$"):
        import_extra("absent_module", "onnx", "Exporting")


@pytest.mark.parametrize(
    ("name", "valid", "hint"),
    [
        ("epoch", ["epochs", "lr"], "Did you mean epochs?"),
        ("learning_rate", ["epochs", "lr"], "Did you mean lr?"),
        ("bs", ["batch_size", "lr"], "Did you mean batch_size?"),
        ("x", ["epochs", "lr"], "Choose from: epochs, lr."),
        ("x", map(str, range(70)), "It is like none of the 70 that there are. See the list."),
    ],
)
def test_an_unknown_name_gets_the_nearest_or_a_short_list(name, valid, hint):
    assert str(unknown("setting", name, valid, "See the list.")) == f"Unknown setting {name!r}. {hint}"


def test_a_mistyped_model_gets_the_name_beside_it(tmp_path):
    (tmp_path / "photos").mkdir()
    assert str(no_model(tmp_path / "photo")).endswith(f"Did you mean {tmp_path / 'photos'}?")
    assert "such as resnet50" in str(no_model(tmp_path / "nowhere" / "photo"))
