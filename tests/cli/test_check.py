import os
import re
import signal
import subprocess
import sys

import pytest

ONLY = """
    import atexit, os, time
    from lanewise.cli import self_test
    self_test.TESTS.update(dict.fromkeys(self_test.TESTS, (lambda: None, None)))
"""


def results(report):
    rows = re.findall(r"^  (\S.{16}) (\S.*)", report.partition("Self-test")[2], re.MULTILINE)
    return {name.strip(): result for name, result in rows}


def test_a_working_device_passes(lanewise, device, tmp_path):
    done = lanewise(f"check {device}", LANEWISE_CACHE_DIR=str(tmp_path / "cache"))
    assert done.returncode == 0 and done.stdout.endswith(f"Passed on {device}\n"), done.stdout
    assert device.name in done.stdout and not (tmp_path / "cache").exists()
    found = results(done.stdout)
    skipped = {name.replace(" ", "_") for name, result in found.items() if result != "ok"}
    assert skipped == {"float64", "atomic64", "host_atomics"} - device.features
    progress = [f"{device} [{k}/{len(found)}] {name}" for k, name in enumerate(found, 1)]
    assert len(found) > 15 and done.stderr.splitlines() == progress


def test_wrong_results_and_crashes_are_reported_and_the_rest_goes_on(lanewise):
    sabotage = f"""{ONLY}
    self_test.TESTS["copies"] = lambda: self_test._expect([1, 5, 3], [1, 2, 3]), None
    self_test.TESTS["math"] = lambda: os.write(2, b"last words") and os.abort(), None
    self_test.TESTS["groups"] = lambda: {{}}["key"], None
    self_test.TESTS["graphs"] = os.abort, "wings"
    atexit.register(lambda: "print" in sys.argv and os._exit(3))
    """
    done = lanewise("check cpu", sabotage)
    found = results(done.stdout)
    assert found.pop("copies") == "FAILED: 1 of 3 values are wrong; number 1 is 5, not 2"
    assert found.pop("math") == "CRASHED: the process ended: Aborted"
    assert found.pop("groups").startswith("FAILED") and "KeyError: 'key'" in done.stdout
    assert found.pop("graphs") == "skipped: the device has no wings"
    assert found.pop("exit") == "CRASHED: the process ended: status 3"
    assert set(found.values()) == {"ok"} and "last words" in done.stdout
    assert done.returncode == 1 and done.stdout.endswith("FAILED: cpu:0 failed its test\n")


def test_a_hang_is_reported_with_its_place(lanewise):
    sabotage = f"""{ONLY}
    def stuck_here():
        time.sleep(500)
    self_test.TESTS["integers"] = stuck_here, None
    from lanewise.cli import survey
    survey.look_at("cpu")  # so that no other step is slow
    """
    done = lanewise("check cpu --timeout 2", sabotage)
    copies, integers, *rest = results(done.stdout).values()
    assert (copies, integers, set(rest)) == ("ok", "HUNG: no answer in 2 s", {"not run"})
    assert done.returncode == 1 and "in stuck_here" in done.stdout


@pytest.mark.parametrize(
    ("line", "settings", "words"),
    [
        ("check hip", {"HIP_VISIBLE_DEVICES": "-1"}, "hides AMD's GPUs\n\nFAILED: hip is missing"),
        ("check cpu:70", {}, "FAILED: cpu:70 is missing"),
        ("check cpu", {"LANEWISE_CPU_THREADS": "many"}, "cpu  has a problem\n  LANEWISE_CPU_THR"),
    ],
)
def test_nothing_to_test_is_no_pass(lanewise, line, settings, words):
    done = lanewise(line, **settings)
    assert done.returncode == 1 and words in done.stdout


def test_a_misspelt_default_device_is_no_pass(lanewise):
    done = lanewise("check", LANEWISE_DEVICE="cdua")
    assert done.returncode == 1 and "LANEWISE_DEVICE is 'cdua', but there is no" in done.stdout
    assert done.stdout.splitlines()[-1] == "FAILED: LANEWISE_DEVICE is wrong"


@pytest.mark.parametrize(
    "settings",
    [
        {"LANEWISE_DEVICE": "cpu:70", "LANEWISE_CACHE_BYTES": "1G", "LANEWISE_VERIFY": "yes"},
        {"LANEWISE_CACHE_DIR": __file__, "LANEWISE_CPU_DEVICES": "0", "LANEWISE_HEAP_BYTES": "1"},
    ],
)
def test_wrong_settings_are_named_whichever_devices_are_tested(lanewise, settings):
    done = lanewise("check hip", HIP_VISIBLE_DEVICES="-1", **settings)
    assert done.returncode == 1
    assert all(f"{name} is {value!r}, but" in done.stdout for name, value in settings.items())


def test_ctrl_c_ends_it_and_leaves_no_process():
    command = [sys.executable, "-m", "lanewise", "check", "cpu"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, **pipes) as running:
        assert [running.stderr.readline()[:9] for _ in "12"] == ["cpu:0 [1/", "cpu:0 [2/"]
        running.send_signal(signal.SIGINT)
        output, errors = running.communicate(timeout=120)
    assert running.returncode == 130 and "Passed" not in output and "Traceback" not in errors
    with pytest.raises(ProcessLookupError):
        os.killpg(running.pid, 0)
