"""Sizes that consumers and the service agree on."""

MAX_OUTPUT_BYTES = 1 << 20
# Below gRPC's default limit for a message, which other languages' clients keep.
BATCH_BYTES = 3 << 20


def refusal_of_size(workflow: str, stage: str, output_json: str) -> str | None:
    """Return why a stage's output is too large, or None if it fits."""
    if (size := len(output_json.encode())) <= MAX_OUTPUT_BYTES:
        return None
    return (
        f"The output of stage {stage} of workflow {workflow} is {size:,} bytes as JSON, and the "
        f"limit is {MAX_OUTPUT_BYTES >> 20} MiB. Store it elsewhere, and return where."
    )
