#!/bin/bash
# soak needs: python3-pyqt5 fonts-dejavu-core
# Qt widgets offscreen: a sorted model, rich text and painting, from the event loop.
source "$(dirname "$0")/../workload.bash"

cat >window.py <<'PY'
import hashlib
from PyQt5.QtCore import QTimer
from PyQt5.QtWidgets import QApplication, QSplitter, QTextEdit, QTreeWidget, QTreeWidgetItem

application = QApplication([])
window = QSplitter()
tree, text = QTreeWidget(window), QTextEdit(window)
text.setReadOnly(True)
window.resize(640, 480)
window.show()

def frame(n):
    tree.clear()
    for i in range(1500):
        QTreeWidgetItem(tree, [f"row {i * 7919 % 1501} of {n}"])
    tree.sortItems(0, n % 2)
    text.setHtml("".join(f"<p style='font-size:{8 + (i + n) % 9}pt'><b>{i}</b> <i>{n}</i></p>" for i in range(100)))
    application.processEvents()
    image = tree.viewport().grab().toImage()
    window.grab()
    print(hashlib.sha256(image.bits().asstring(image.byteCount()) + text.toHtml().encode()).hexdigest())
    QTimer.singleShot(0, (lambda: frame(n + 1)) if n < 15 else application.quit)

QTimer.singleShot(0, lambda: frame(0))
application.exec()
PY
HOME=$dir XDG_RUNTIME_DIR=$dir QT_QPA_PLATFORM=offscreen LC_ALL=C.UTF-8 $WRAP python3 window.py
