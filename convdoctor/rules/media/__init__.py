"""Rules about images and documents, in messages and inside tool results.

They are not even imported for a conversation without media, so each `find` must be about some.
"""

from convdoctor.rules.media import document_names, documents, files, image_count, image_data, image_limits, links

RULES = (
    files.UNSUPPORTED,  # its errors can name an image type
    image_data.TYPE_MISMATCH,
    image_data.UNSUPPORTED,
    image_limits.DIMENSIONS,
    image_limits.TOO_SMALL,
    image_limits.BYTES,
    image_count.COUNT,
    links.DEAD,
    image_data.CORRUPT,  # after the others, since its errors are the vaguest
    documents.CORRUPT,
    documents.LIMITS,
    document_names.DUPLICATE,
    document_names.INVALID,
)
