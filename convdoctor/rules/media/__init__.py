"""Images and documents, in messages and inside tool results."""

from convdoctor.rules.media import documents, image_data, image_limits, links

RULES = (
    image_data.TYPE_MISMATCH,
    image_data.UNSUPPORTED,
    image_limits.DIMENSIONS,
    image_limits.BYTES,
    image_limits.COUNT,
    links.DEAD,
    image_data.CORRUPT,  # after the others, since its errors are the vaguest
    documents.CORRUPT,
    documents.LIMITS,
    documents.DUPLICATE_NAME,
    documents.INVALID_NAME,
)
