import pytest
import torch
from torch.nn import functional as F

from bertforge.model.cpu_ops import Dropout
from bertforge.train.objectives.cross_entropy import summed_loss


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_the_chunked_loss_is_pytorchs(dtype):
    torch.manual_seed(0)
    logits = F.pad(3 * torch.randn(5, 9, 30_000), (0, 16), value=-torch.inf).to(dtype).requires_grad_()
    labels = torch.randint(30_000, (5, 9)).masked_fill(torch.rand(5, 9) < 0.2, -100)
    losses = summed_loss(logits, labels), F.cross_entropy(logits.double().mT, labels, reduction="sum").float()
    torch.testing.assert_close(*losses)
    ours, expected = (torch.autograd.grad(1_000 * loss, logits)[0] for loss in losses)
    torch.testing.assert_close(ours, expected, atol=1e-7, rtol=max(1e-4, torch.finfo(dtype).eps))


@pytest.mark.parametrize("p", [0.1, 0.5])
def test_dropout_has_its_probability_keeps_the_mean_and_follows_the_seed(p):
    dropout, ones = Dropout(p), torch.ones(1_001, 999)
    torch.manual_seed(0)
    first, second = dropout(ones), dropout(ones)
    assert (first == 0).float().mean() == pytest.approx(p, abs=0.002) and first.mean() == pytest.approx(1, abs=0.004)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(p**2, abs=0.002)
    torch.manual_seed(0)
    assert torch.equal(dropout(ones), first) and torch.equal(dropout.eval()(ones), ones)
