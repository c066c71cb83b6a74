import json
import os

from firmware_bridge import LidarEmulator


def test_it_reports_and_changes_nothing(cli, tmp_path):
    result = cli("doctor", "--json", env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")})
    checks = {check["name"]: check for check in json.loads(result.stdout)["checks"]}
    assert result.returncode == 0
    assert "rtclock warm-up" in checks["compile cache"]["fix"]
    assert all(check["fix"] for check in checks.values() if check["status"] != "ok")
    assert not list(tmp_path.iterdir())


def test_probing_a_missing_port_fails_by_name(cli, tmp_path):
    result = cli("doctor", "--probe", tmp_path / "absent")
    assert result.returncode == 1
    assert "absent does not exist" in result.stdout + result.stderr
    assert "Traceback" not in result.stderr


def test_probing_names_the_sensor(cli, tmp_path):
    with LidarEmulator("ld06", tmp_path / "port"):
        result = cli("doctor", "--probe", tmp_path / "port")
    assert result.returncode == 0
    assert f"--source ld06:{tmp_path / 'port'}" in result.stdout
