---
argument_specs:
  main:
    short_description: Moves Ansible's temporary files out of the login's home folder
    description: >-
      Root cannot read a home on NFS with root_squash. The role takes the first of /var/tmp, /tmp
      and /dev/shm in which scripts may run, unless the inventory sets ansible_remote_tmp.
    options: {}
