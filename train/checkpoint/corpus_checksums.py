"""Give a run the page checksums that its corpus lacks, as one from the first release does."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from ...common.files import remove_partials
from ...common.lock import DirectoryLock
from ...data.corpus import Corpus
from ...data.manifest import Shard
from ...data.page_checksums import FOLDER, write_checksums
from ...data.stream.mixture import Mixture
from ..runtime import watchdog
from ..runtime.ranks import Ranks
from .run_dir import RunDir

THREADS = 8
SHARDS_AT_ONCE = 64  # few enough that the waiting ranks are not taken to be hung


def with_checksums(mixture: Mixture, run: RunDir, ranks: Ranks, lock: DirectoryLock) -> Mixture:
    """Verify each shard that has no checksum file, and keep that file in the run directory."""
    mixture = mixture.cached_in(run.path)
    for corpus in mixture.corpora:
        if missing := ranks.from_leader(partial(_missing, corpus)):
            ranks.say(f"Computing the page checksums of {len(missing):,} shards of {corpus.path}, once for this run.")
        for start in range(0, len(missing), SHARDS_AT_ONCE):
            ranks.from_leader(partial(_write, corpus, missing[start : start + SHARDS_AT_ONCE], run, lock))
            watchdog.heartbeat()
    return mixture


def _missing(corpus: Corpus) -> list[Shard]:
    return [shard for shards in corpus.manifest.splits.values() for shard in shards if not corpus.checksums_of(shard)]


def _write(corpus: Corpus, shards: list[Shard], run: RunDir, lock: DirectoryLock) -> None:
    lock.require_held()
    remove_partials(run.path / FOLDER)
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(lambda shard: write_checksums(corpus.path / shard.file, shard, run.path), shards))
