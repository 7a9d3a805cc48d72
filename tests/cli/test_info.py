import dataclasses
import json

import pytest
from click.testing import CliRunner

import lanewise as lw
from lanewise.cli import main


def test_json_has_each_device_and_why_a_back_end_has_none(lanewise):
    done = lanewise("info --json", LANEWISE_CPU_THREADS="3", LANEWISE_DEVICE="cpu")
    facts = json.loads(done.stdout)
    assert (done.returncode, done.stderr, facts["default"]) == (0, "", "cpu:0")
    assert facts["versions"]["lanewise"] == lw.__version__
    assert list(facts["backends"]) == ["cuda", "hip", "level_zero", "cpu"]
    for name, backend in facts["backends"].items():
        assert [each["name"] for each in backend["devices"]] == [d.name for d in lw.devices(name)]
        assert bool(backend["missing"]) != bool(backend["devices"])
    limits = dataclasses.asdict(lw.device("cpu").limits) | {"compute_units": 3}
    assert facts["backends"]["cpu"]["devices"][0]["limits"] == json.loads(json.dumps(limits))


def test_the_text_has_them_too_beside_a_setting_that_is_wrong(lanewise):
    done = lanewise("info", HIP_VISIBLE_DEVICES="-1", LANEWISE_DEVICE="tpu\udcff")
    assert done.returncode == 1
    assert "hip  has no device\n  HIP_VISIBLE_DEVICES hides AMD's GPUs\n" in done.stdout
    assert f"cpu:0  {lw.device('cpu').name}\n" in done.stdout
    assert "  max_group_shape   1024 x 1024 x 1024\n" in done.stdout
    assert "There is no default device: LANEWISE_DEVICE is 'tpu\\udcff'" in done.stdout


def test_a_long_path_stays_whole_on_its_line(lanewise):
    path = "/opt/" + "my  own ROCm/" * 12 + "libamdhip64.so"
    sabotage = f"""
        from lanewise.drivers import hip
        hip.discover = lambda: hip.Discovery([], [{path!r} + " is old"], software={path!r})
    """
    done = lanewise("info", sabotage, LANEWISE_DEVICE="cpu")
    assert f"hip  has a problem\n  {path} is old\n  driver            {path}\n" in done.stdout


def test_settings_that_no_driver_reads_are_checked_too(lanewise, tmp_path):
    wrong = {
        "LANEWISE_TRACE": str(tmp_path / "absent" / "trace.json"),
        "LANEWISE_CACHE_BYTES": "1G",
        "LANEWISE_HEAP_BYTES": "-1",
        "LANEWISE_CPU_TARGET": "z80",
        "LANEWISE_DUMP": f"{__file__}/dump",
        "LANEWISE_PYTHON": str(tmp_path / "python"),
    }
    done = lanewise("info --json", **wrong)
    assert done.returncode == 1
    assert {problem.split()[0] for problem in json.loads(done.stdout)["problems"]} == set(wrong)


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("info <&- 2>&-", 0, "(the default)"),
        ("cache >&-", 0, ""),
        ("--help >/dev/full", 1, "No space left"),
    ],
)
def test_streams_may_be_closed_or_full(lanewise, line, status, words):
    done = lanewise(line)
    assert done.returncode == status and words in done.stdout + done.stderr


def test_a_driver_that_crashes_spoils_only_its_own_back_end(lanewise):
    sabotage = "import os; from lanewise.drivers import hip; hip.discover = os.abort"
    done = lanewise("info --json", sabotage, LANEWISE_DEVICE="cpu")
    backends = json.loads(done.stdout)["backends"]
    assert done.returncode == 1 and backends["cpu"]["devices"]
    assert backends["hip"]["missing"].startswith("the process ended: Aborted")


@pytest.mark.parametrize("command", ["", "info", "check", "cache", "cache clear", "mlir"])
def test_each_command_has_help(command):
    result = CliRunner().invoke(main, f"{command} --help", prog_name="lanewise")
    assert result.exit_code == 0 and result.output.startswith(f"Usage: lanewise {command}")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("inform", "No such command"),
        ("info --timeout 0", "--timeout"),
        ("check tpu", "'tpu' is neither a back end (cuda, hip, level_zero, cpu) nor a device"),
        ("check --device cpu:x", "'cpu:x' is neither"),
        ("cache --json clear", "--json doesn't go with clear"),
    ],
)
def test_a_mistake_in_the_command_is_named(line, words):
    result = CliRunner().invoke(main, line)
    assert result.exit_code == 2 and words in result.output
