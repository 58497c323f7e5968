"""The same values, laid out in other ways."""


def broadcast(axes):
    def lay_out(tensor):
        for axis in axes(tensor.dim()):
            tensor = tensor.narrow(axis, 0, 1).expand_as(tensor)
        return tensor

    return lay_out


def transposed(tensor):
    order = list(reversed(range(tensor.dim())))
    return tensor.permute(order).contiguous().permute(order)


def sliced(tensor):
    """Every other element along each axis, with poison between."""
    whole = tensor.new_empty([2 * extent for extent in tensor.shape])
    return whole[(slice(None, None, 2),) * tensor.dim()].copy_(tensor)


def offset(tensor):
    return tensor.new_empty(tensor.numel() + 1)[1:].view(tensor.shape).copy_(tensor)
