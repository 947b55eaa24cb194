_base_ = ["../_base_/recipe.py", "./_base_/model.py"]
