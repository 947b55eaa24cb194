"""Everything that depends on the OpenMMLab version."""
