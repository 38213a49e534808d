"""Where images are: folders, tables, archives and packs. Nothing here imports torch."""
