"""The chapters as a product: in JupyterLab, in a batch and as a site."""
