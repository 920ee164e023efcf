"""`mcr inpaint`: its flags, and the files that it reads and writes."""
