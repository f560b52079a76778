"""fairseq as the runner's back end. Nothing else in a run builds its commands or reads its logs."""

import fairseq_caps.models  # noqa: F401 (it patches fairseq, and must be the first to import it)
