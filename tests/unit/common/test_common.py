import os
import pickle
import time

import pytest

import bayes_neuron as bn
from bayes_neuron.common.files import STAGING_PREFIX, stage_output_files
from bayes_neuron.common.formatting import convert_arguments_to_flags, format_list, format_ratio
from bayes_neuron.common.messages import Severity, create_warning


def test_message_is_text_and_survives_pickling():
    message = pickle.loads(pickle.dumps(create_warning("code", "Text.")))
    assert (message, message.code, message.severity) == ("Text.", "code", Severity.WARNING)


def test_arguments_become_flags():
    text = 'Set `na_values=`, `decimal=","`, `flexible=True` or `formula="y ~ a"`, not `event`.'
    assert (
        convert_arguments_to_flags(text)
        == 'Set --na-values, --decimal ,, --flexible or --formula "y ~ a", not `event`.'
    )


def test_formatting():
    assert format_ratio(1.000021) == "1.000021"
    assert format_list(range(12), 3) == "0, 1, 2 and 9 more"


def test_only_stale_staging_directories_are_removed(tmp_path):
    stale, active = (tmp_path / f"{STAGING_PREFIX}{name}" for name in ("stale", "active"))
    stale.mkdir()
    active.mkdir()
    os.utime(stale, (0, time.time() - 7200))
    with stage_output_files(tmp_path) as directory:
        (directory / "file").write_text("text")
    assert set(tmp_path.iterdir()) == {active, tmp_path / "file"}


def test_failed_write_raises_input_error_and_leaves_nothing(tmp_path):
    with pytest.raises(bn.InputError, match="No space"), stage_output_files(tmp_path) as directory:
        (directory / "file").write_text("half")
        raise OSError(28, "No space left on device")
    assert not list(tmp_path.iterdir())
