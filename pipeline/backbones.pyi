# The folder backbones/ installs as stackfold.backbones. This shows editors and mypy the way there.
from backbones import *  # noqa: F403
