"""From a question and a raw table to a net that assumes nothing about the answer."""
