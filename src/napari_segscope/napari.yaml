name: napari-segscope
display_name: Segscope
