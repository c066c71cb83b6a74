import json
import os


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
