"""Says what a finished run means, in plain sentences. Nothing here runs a model."""

from ..results.run import Importance, Run
from . import accuracy, app, bad_input, conversion, device, gpu, half, int8, made_up, probes, results, speed, versions
from .evidence import Evidence, with_findings


def explained(evidence: Evidence) -> Run:
    """Returns the run with its findings, the most important first."""
    of_ncnn = list(accuracy.opinions(evidence))
    overruling = [finding for finding in of_ncnn if finding.fixable]
    found = [*overruling, *bad_input.findings(evidence), *accuracy.findings(evidence, wrong_in_ncnn=bool(overruling))]
    found += [finding for finding in of_ncnn if not finding.fixable]
    blamed = {finding.layer_index for finding in found if finding.importance is Importance.SERIOUS}
    found += half.findings(evidence, blamed)
    for module in (int8, results, probes, speed, device):
        found += module.findings(evidence)
    found = [versions.qualified(finding, evidence) for finding in (*found, *gpu.findings(evidence.run))]
    run = with_findings(evidence.run, (made_up.qualified(finding, evidence) for finding in found))
    if evidence.pairing is None:
        return run
    return app.restated(evidence, conversion.restated(evidence.model, run, evidence.blobs, evidence.pairing))
