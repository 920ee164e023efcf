"""Link peaks to the genes of a GTF, GFF3 or BED file, so that their counts give gene activities."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from mcr_core import MCRError, local_copy, location
from mcr_singlecell.data.features import as_var

#: Such as "chr1:1000-1500" or "chr1_1000_1500".
PEAK = r"^(?P<chrom>.+)[:_-](?P<start>\d+)[_-](?P<end>\d+)$"
FORMATS = "a GTF, GFF3 or BED file of genes, which may be compressed"
GTF_COLUMNS = {0: "chrom", 2: "feature", 3: "start", 4: "end", 6: "strand", 8: "attributes"}
BED_COLUMNS = ["chrom", "start", "end", "name", "score", "strand"]


def link_peaks(
    peaks: pd.Index, annotation: str | os.PathLike[str], *, upstream: int = 2000
) -> tuple[pd.DataFrame, sparse.csr_array]:
    """The genes that have a peak as a `var` table, and their links as (peaks, genes).

    A peak counts for a gene if it overlaps its body or the `upstream` bases before it, as in
    Signac's gene activities (Stuart et al., 2021).
    """
    import bioframe  # It imports matplotlib, which is slow.

    regions = _regions(peaks)
    genes = read_genes(annotation)
    is_reversed = genes["strand"] == "-"
    genes["start"] = (genes["start"] - upstream * ~is_reversed).clip(0)
    genes["end"] += upstream * is_reversed
    overlaps = bioframe.overlap(
        _as_intervals(regions),
        _as_intervals(genes),
        how="inner",
        return_input=False,
        return_index=True,
    )
    if overlaps.empty:
        raise MCRError(
            f"No peak overlaps a gene of {annotation}. The peaks are on chromosomes like "
            f"{regions['chrom'].iloc[0]!r}, and the genes on {genes['chrom'].iloc[0]!r}. Give the "
            "annotation of the genome that the peaks were called on."
        )
    linked = genes.loc[overlaps["index_"]]
    columns, names = pd.factorize(linked["name"])
    ids = linked["id"].groupby(columns).first().to_numpy(object)
    entries = np.ones(len(columns), np.float32), (overlaps["index"].to_numpy(int), columns)
    return as_var(names, ids), sparse.csr_array(entries, (len(peaks), len(names))).sign()


def read_genes(annotation: str | os.PathLike[str]) -> pd.DataFrame:
    """A row for each gene: its name, id, chrom, strand, start and end, counted as in BED."""
    path = location(annotation)
    if not path.is_file():
        raise MCRError(f"There is no file at {path}. The annotation should be {FORMATS}.")
    is_bed = ".bed" in [suffix.lower() for suffix in path.suffixes]
    try:
        with local_copy(path) as local:
            parts = _read_bed(local) if is_bed else _read_gtf(local)
    except (ValueError, KeyError, OSError, EOFError) as error:
        raise MCRError(
            f"Cannot read {path} ({type(error).__name__}: {error}). It should be {FORMATS}. The "
            "name of a BED file must end in .bed."
        ) from error
    genes = _spans(parts)
    if genes.empty:
        raise MCRError(f"{path} names no gene. It should be {FORMATS}.")
    return genes


def _read_bed(path: Path) -> pd.DataFrame:
    """A header, or a line for a genome browser, has no numbers in the second and third columns."""
    n_columns = 30  # more than any BED file has
    table = pd.read_csv(path, sep=r"\s+", names=range(n_columns), dtype=str, comment="#")
    table = table.iloc[:, : len(BED_COLUMNS)].set_axis(BED_COLUMNS, axis=1)
    bounds = table[["start", "end"]].apply(pd.to_numeric, errors="coerce")
    return table.assign(**bounds, id=table["name"]).dropna(subset=["start", "end"])


def _read_gtf(path: Path, *, chunk_rows: int = 200_000) -> pd.DataFrame:
    """Some GTF files have no rows for genes, so a gene is the span of all the rows that name it."""
    options = {"sep": "\t", "header": None, "comment": "#", "quoting": 3, "dtype": str}
    parts = []
    for chunk in pd.read_csv(path, usecols=list(GTF_COLUMNS), chunksize=chunk_rows, **options):
        rows = chunk.rename(columns=GTF_COLUMNS).dropna()
        attributes = rows["attributes"].str
        rows["id"] = attributes.extract(r'\bgene_id[ =]"?([^";]+)', expand=False)
        name = attributes.extract(r'\bgene(?:_name)?[ =]"?([^";]+)', expand=False)
        name_in_gff = attributes.extract(r"\bName=([^;]+)", expand=False)
        name = name.fillna(name_in_gff.where(rows["feature"] == "gene"))
        rows["name"] = name.fillna(rows["id"])
        parts.append(_spans(rows.assign(start=rows["start"].astype(int) - 1)))
    return pd.concat(parts)


def _spans(parts: pd.DataFrame) -> pd.DataFrame:
    """Join the transcripts or the exons of each gene."""
    parts = parts.astype({"start": int, "end": int}).fillna({"strand": "."})
    parts["id"] = np.where(parts["id"].isna(), parts["name"], parts["id"])
    genes = parts.groupby(["name", "id", "chrom", "strand"])
    return genes.agg(start=("start", "min"), end=("end", "max")).reset_index()


def _regions(peaks: pd.Index) -> pd.DataFrame:
    """The peaks whose names give their places, under their positions among all."""
    regions = pd.Series(peaks.astype(str)).str.extract(PEAK).dropna()
    if regions.empty:
        raise MCRError(
            f"The names of peaks must give their places, as 'chr1:1000-1500' does, and these look "
            f"like {peaks[0]!r}. Rename them."
        )
    return regions


def _as_intervals(table: pd.DataFrame) -> pd.DataFrame:
    """UCSC's "chr1" is Ensembl's "1"."""
    chromosomes = table["chrom"].str.replace(r"(?i)^chr", "", regex=True).astype(object)
    return table[["start", "end"]].astype(int).assign(chrom=chromosomes)
