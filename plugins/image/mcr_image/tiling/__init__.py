"""Between images of any size and the equally sized tiles that the candidates work on."""
