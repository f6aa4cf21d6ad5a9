"""fp16 and int8 files, under an accuracy guard."""
