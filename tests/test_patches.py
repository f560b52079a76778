"""The parts of other libraries that docs/patches.md lists are as we last read them."""

import hashlib
import inspect
import pkgutil
import re
from pathlib import Path

import pytest
import tomllib
from packaging.requirements import Requirement

import fairseq_caps.models.patches

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs" / "patches.md").read_text("utf-8")
CHECKSUMS = {
    "fairseq.data.data_utils:batch_by_size": "10c0b48b",
    "fairseq.tasks:FairseqTask.get_batch_iterator": "f92ef892",
    "fairseq.trainer:Trainer.load_checkpoint": "128800d6",
    "fairseq.trainer:Trainer.__init__": "73b085b0",
    "fairseq.checkpoint_utils:load_checkpoint_to_cpu": "96f7d33c",
    "fairseq.distributed.utils:_TensorPlaceholder": "51f95e53",
    "fairseq.options:parse_args_and_arch": "535ef043",
    "fairseq.distributed.utils:call_main": "c2a32fa4",
    "fairseq.trainer:Trainer.train_step": "8cbf0406",
    "fairseq.distributed.utils:_infer_slurm_init": "39fa2157",
    "fairseq.distributed.utils:_infer_single_node_init": "91ff8af2",
    "fairseq.dataclass.utils:override_module_args": "bfa7370b",
    "fairseq.optim:FP16Optimizer.zero_grad": "82e360fb",
    "fairseq.models:BaseFairseqModel.prepare_for_inference_": "76486e27",
    "fairseq.data.iterators:EpochBatchIterator.load_state_dict": "a0f27922",
    "fairseq.models.ema:EMA.step": "f2f0d8fc",
    "fairseq.utils:import_user_module": "1ef74979",
    "fairseq.modules:MultiheadAttention.forward": "4a2e7460",
    "fairseq.modules.checkpoint_activations:checkpoint_wrapper": "b203b82c",
    "fairseq.optim:FP16Optimizer.state_dict": "5da060f6",
    "fairseq.optim:FP16Optimizer.load_state_dict": "04a88bf4",
    "fairseq.optim:AMPOptimizer.state_dict": "fc8e18f8",
    "fairseq.optim:AMPOptimizer.load_state_dict": "c898c7b2",
    "fairseq.trainer:Trainer._build_optimizer": "a49af54c",
    "fairseq.checkpoint_utils:save_checkpoint": "61513534",
    "fairseq.modules:FairseqDropout.forward": "6f346772",
    "fairseq.criterions.label_smoothed_cross_entropy:LabelSmoothedCrossEntropyCriterion": (
        "99f47f5d"
    ),
    "fairseq.tasks:FairseqTask.inference_step": "23b553e9",
    "fairseq.optim:AMPOptimizer.step": "2b8a6f80",
    "fairseq.trainer:Trainer.state_dict": "926c314f",
    "fairseq.data.iterators:EpochBatchIterator.state_dict": "9ca3004b",
    "fairseq.data.iterators:EpochBatchIterator.ordered_batches": "5dfd2c34",
    "fairseq.checkpoint_utils:load_model_ensemble_and_task": "13d16e9e",
    "sacremoses:MosesTokenizer": "5154f74c",
    "sacremoses.util:is_cjk": "fa7c65a4",
    "sacremoses:MosesPunctNormalizer": "e0c9b7cc",
    "subword_nmt.learn_bpe:get_vocabulary": "f3174245",
    "subword_nmt.learn_bpe:get_pair_statistics": "8874c986",
    "subword_nmt.learn_bpe:replace_pair": "a7aa0954",
    "subword_nmt.learn_bpe:update_pair_statistics": "7ba33e7a",
    "subword_nmt.apply_bpe:BPE": "d169468c",
    "sacrebleu.metrics:BLEU": "8f55797b",
    "sacrebleu.metrics:CHRF": "eace0e97",
    "sacrebleu.significance:_compute_p_value": "9a76ad4d",
}


def checksum(part):
    source = inspect.getsource(inspect.unwrap(pkgutil.resolve_name(part)))
    return hashlib.sha256(source.encode()).hexdigest()[:8]


@pytest.mark.parametrize("part", CHECKSUMS)
def test_the_library_is_as_it_was(part):
    assert f"`{part.partition(':')[2]}`" in PAGE
    assert checksum(part) == CHECKSUMS[part], "check our patch against the change, then note it"


def test_every_repair_is_listed():
    folder = Path(fairseq_caps.models.patches.__file__).parent
    source = "".join(path.read_text("utf-8") for path in folder.glob("*.py"))
    replaced = re.findall(r'^@around\(\w+, "(\w+)"\)', source, re.MULTILINE)
    assert len(replaced) == source.count("@around") > 0
    assert [name for name in replaced if f"{name}`" not in PAGE] == []


def test_every_listed_library_has_an_upper_pin():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    pinned = {
        one.name
        for one in map(Requirement, project["dependencies"])
        if any(limit.operator in ("<", "==") for limit in one.specifier)
    }
    with_checksums = PAGE.partition("These have no checksum")[0]
    listed = set(re.findall(r"^\| ([a-z-]+) \|", with_checksums, re.MULTILINE))
    assert "sacremoses" in listed
    assert {*listed, "fairseq-fixed", "torch", "sentencepiece"} <= pinned
