---
# ansible-playbook -i INVENTORY site.yml, with the output of `meslab render inventory`.
- name: Run a Mesos cluster's nodes
  hosts: meslab
  become: true
  gather_facts: false
  roles:
    - temp_folder
    - preflight
    - footprint
    - driver_hold
    - engine
    - images
    - toolkit
    - firewall
    - nodes
