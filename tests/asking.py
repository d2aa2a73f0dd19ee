"""The commands' requests as short calls. They run in this process, on a `Spec` or on an opened workload."""

from layerscope.app.session import tasks
from layerscope.engine.config import Config
from layerscope.engine.support.progress import silent
from layerscope.engine.tasks import requests
from layerscope.engine.tasks.requests import opened

__all__ = ["export_case", "fix", "infer", "opened", "optimize", "profile", "quantize", "sweep", "sweep_sizes"]


def infer(spec, config):
    return tasks.run(spec, Config.parse(config))


def profile(subject, config, baseline="auto", runs=None, progress=silent, **options):
    request = requests.Profile(subject, configs=[Config.parse(config)], baseline=baseline, runs=runs, **options)
    (run,) = request(progress).runs
    return run


def sweep(subject, configs=(), progress=silent, **options):
    named, places = requests.configs_and_places(configs)
    return requests.Sweep(subject, configs=named, places=places, **options)(progress)


def sweep_sizes(subject, sizes=(), configs=(), **options):
    return sweep(subject, configs, sizes=sizes, smaller=True, **options)


def fix(subject, config, max_error, out=None, **options):
    return requests.Fix(subject, config=Config.parse(config), max_error=max_error, out=out, **options)()


def optimize(subject, out=None, config=None, **options):
    return requests.Optimize(subject, config=config and Config.parse(config), out=out, **options)()


def quantize(subject, out=None, config=None, **options):
    return requests.Quantize(subject, config=config and Config.parse(config), out=out, **options)()


def export_case(spec, config, first, last, out, **options):
    return requests.ExportCase(spec, Config.parse(config), first, last, out, **options)()
