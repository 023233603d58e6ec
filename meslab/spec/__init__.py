"""What the user wants: meslab.yaml, the options of `up`, and Mesos's own grammars."""
