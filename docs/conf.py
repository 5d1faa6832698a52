"""Sphinx configuration. To build the manual: sphinx-build -W docs build/manual."""

project = "skbof"
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc"]
html_theme = "furo"
html_title = "skbof"
default_role = "py:obj"
myst_heading_anchors = 3
autodoc_typehints = "none"
autodoc_default_options = {
    "members": True,
    "inherited-members": "BaseEstimator,TransformerMixin,ClassifierMixin,RegressorMixin,list,tuple",
    # scikit-learn documents these methods, with links into its own manual.
    "exclude-members": "get_metadata_routing, set_output, set_fit_request, set_score_request, "
    "set_partial_fit_request, set_predict_request",
}
autodoc_member_order = "bysource"
numpydoc_show_class_members = False
