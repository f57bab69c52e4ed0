from vstab.geometry import get_mesh_vertices
from vstab.render.neighbours import align_neighbours


def create_empty_neighbours(source):
    """Return the `Neighbours` of a shot that has only the frame `source`, so that every slot is empty."""
    return next(align_neighbours([source], 0, [0 * get_mesh_vertices(source.motion.extent)]))
