from .figures import draw
from .pages import expected

for path, text in expected().items():
    path.write_text(text, "utf-8", newline="\n")
draw()
