"""What a run means, in plain sentences, the most important first."""

from collections.abc import Sequence

from ..config import Config
from ..model.graph import Model
from ..results.run import Finding, Importance, Run
from . import accuracy, bad_input, device, half, int8, made_up, results, speed
from .evidence import Evidence


def findings_of(
    model: Model, run: Run, blobs: Sequence[str], probed: Sequence[Finding] = (), baseline: Config | None = None
) -> tuple[Finding, ...]:
    """`blobs` are the judged ones. `probed` are the findings that needed runs of their own."""
    evidence = Evidence(model, run, tuple(blobs), baseline or Config())
    of_ncnn = [finding for finding in probed if finding.topic == accuracy.OF_NCNN]
    probed = [finding for finding in probed if finding not in of_ncnn]
    overruling = [finding for finding in of_ncnn if finding.fixable]
    found = [*overruling, *bad_input.findings(evidence), *accuracy.findings(evidence, wrong_in_ncnn=bool(overruling))]
    found += [finding for finding in of_ncnn if not finding.fixable]
    explained = {finding.layer_index for finding in found if finding.importance is Importance.SERIOUS}
    found += [*half.findings(evidence, explained), *int8.findings(evidence), *probed, *speed.findings(evidence)]
    found += device.findings(evidence)
    qualified = (made_up.qualified(finding, evidence) for finding in results.tempered(found))
    return tuple(sorted(qualified, key=Finding.rank))
