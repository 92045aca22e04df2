"""What trees promise, in dicts and sets. A cell is a tuple of coordinates in order of axis number."""

import itertools
import math


class Node:
    def __init__(self, kind, sizes, parent):
        self.kind, self.sizes, self.parent = kind, sizes, parent
        above = parent.shape if parent else {}
        self.shape = {axis: above.get(axis, 1) * sizes.get(axis, 1) for axis in sorted({*above, *sizes})}
        self.children, self.fields = [], []
        self.active = set()
        self.lengths = {}
        if parent:
            parent.children.append(self)

    def path(self):
        return [*self.parent.path(), self] if self.parent else []

    def below(self):
        return [self, *(node for child in self.children for node in child.below())]

    def is_unbounded(self, axis):
        return any(node.kind == "hash" and axis in node.sizes for node in self.path())

    def contains(self, cell):
        return all(
            self.is_unbounded(axis) or 0 <= x < self.shape[axis]
            for axis, x in zip(self.shape, cell, strict=True)
        )

    def up(self, cell, ancestor=None):
        """The cell of the parent, or of that ancestor, that holds this one."""
        if ancestor is self:
            return cell
        at = dict(zip(self.shape, cell, strict=True))
        above = tuple(at[axis] // self.sizes.get(axis, 1) for axis in self.parent.shape)
        return self.parent.up(above, ancestor) if ancestor else above

    def is_active(self, cell):
        if not self.parent:
            return True
        if not self.contains(cell) or not self.parent.is_active(self.up(cell)):
            return False
        if self.kind == "dynamic":
            return cell[-1] < self.lengths.get(cell[:-1], 0)
        return self.kind == "dense" or cell in self.active

    def activate(self, cell):
        if self.parent:
            self.parent.activate(self.up(cell))
        if self.kind == "dynamic":
            self.lengths[cell[:-1]] = max(self.lengths.get(cell[:-1], 0), cell[-1] + 1)
        elif self.kind not in ("dense", "root"):
            self.active.add(cell)

    def deactivate(self, cell):
        """For a list, `cell` is its prefix."""
        for node in self.below():

            def stays(each, node=node):
                return node.up(each, self)[: len(cell)] != cell

            node.active = set(filter(stays, node.active))
            node.lengths = {prefix: n for prefix, n in node.lengths.items() if stays((*prefix, 0))}
            for field in node.fields:
                field.values = {each: x for each, x in field.values.items() if stays(each)}

    def deactivate_all(self):
        if self.kind in ("dense", "root"):
            for child in self.children:
                child.deactivate_all()
        for cell in [*self.active, *self.lengths]:
            self.deactivate(cell)

    def cells(self):
        if self.kind == "dynamic":
            return sorted((*prefix, n) for prefix, length in self.lengths.items() for n in range(length))
        if self.kind == "root":
            return [()]
        if self.kind != "dense":
            return sorted(self.active)
        found = []
        for cell in self.parent.cells():
            at = dict(zip(self.parent.shape, cell, strict=True))
            sides = [(at.get(axis, 0), self.sizes.get(axis, 1)) for axis in self.shape]
            found += itertools.product(*(range(x * size, (x + 1) * size) for x, size in sides))
        return sorted(found)

    def dilate(self, reach):
        for cell in self.cells():
            for near in itertools.product(*(range(x - reach, x + reach + 1) for x in cell)):
                if self.contains(near):
                    self.activate(near)

    def prune(self):
        kept = set()
        for node in self.below():
            kept |= {
                node.up(cell, self)
                for field in node.fields
                for cell, x in field.values.items()
                if x != field.background
            }
            kept |= {node.up((*prefix, 0), self) for prefix, length in node.lengths.items() if length}
        for cell in self.active - kept:
            self.deactivate(cell)

    def volume(self):
        return math.prod(self.shape.values())


class Field:
    """Its methods take the node's coordinates. Add `offset` to get the field's indices."""

    def __init__(self, node, offset, background=0):
        self.node, self.offset, self.background, self.values = node, offset, background, {}
        node.fields.append(self)

    def read(self, cell):
        return self.values.get(cell, self.background)

    def write(self, cell, value):
        self.node.activate(cell)
        self.values[cell] = value

    def append(self, prefix, value):
        self.write((*prefix, self.node.lengths.get(prefix, 0)), value)

    def pop(self, prefix):
        self.node.lengths[prefix] -= 1
        last = (*prefix, self.node.lengths[prefix])
        item = self.read(last)
        for node in self.node.below():
            for field in node.fields:
                field.values = {at: x for at, x in field.values.items() if node.up(at, self.node) != last}
        return item
