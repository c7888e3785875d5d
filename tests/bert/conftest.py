import pytest

import minicnn as mc

from .tiny import publish


@pytest.fixture(scope="session")
def converted(tmp_path_factory):
    """The tiny BERT as a model folder. Tests only read it."""
    pytest.importorskip("tokenizers")
    publish(origin := tmp_path_factory.mktemp("published"))
    mc.interop.convert_bert(origin).save(folder := tmp_path_factory.mktemp("converted"))
    return folder
