"""The alert rules, against series that should and should not set them off."""

import re

from programs import DEPLOY, program, run

RULES, CASES = DEPLOY / "prometheus/alerts.yaml", DEPLOY / "checks/alert_cases.yaml"


def test_each_alert_fires_when_it_should():
    assert "SUCCESS" in run(program("promtool"), "test", "rules", CASES)


def test_each_alert_has_a_case():
    assert set(re.findall(r"alert: (\w+)", RULES.read_text())) == set(
        re.findall(r'alertname="(\w+)"', CASES.read_text())
    )
