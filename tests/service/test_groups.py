"""Companions of a job, and what the page asks of them."""

import json

from tests.service.cases import GAUSSIAN, refusal, solved


def test_a_companion_has_its_lead_s_problem_and_only_its_own_group_s_chains_are_drawn(server):
    lead, other = solved(server), solved(server)

    def post(job, **body):
        return server.client.post(f"/v1/jobs/{job}/group", json=body)

    chains = post(lead, task="sample", options={"eta": 0.1, "chains": 8, "steps": 100}).json()["id"]
    third = post(chains, task="solve", options={"order": 0}).json()
    assert (third["lead"], third["model"]) == (lead, GAUSSIAN["loss"])
    assert json.loads(server.download(third["id"], "request"))["problem"] == GAUSSIAN
    assert refusal(post(lead, task="check", problem=GAUSSIAN)) == (422, "problem")
    assert refusal(post(lead, task="check", planned=True)) == (422, "planned")

    server.finished(chains)
    beside = {"eta": 0.1, "chains": chains}
    assert server.client.get(f"/v1/jobs/{lead}/step", params=beside).json()["chains"]["steps"] == 100
    assert "chains" not in server.client.get(f"/v1/jobs/{lead}/step", params=beside | {"eta": 0.2}).json()
    assert refusal(server.client.get(f"/v1/jobs/{other}/step", params=beside)) == (422, "chains")

    server.client.delete(f"/v1/jobs/{chains}")
    listed = server.client.get(f"/v1/jobs/{lead}/group").json()["jobs"]
    assert [job["id"] for job in listed] == [lead, third["id"]]
