---
- name: Remove what site.yml put there for this cluster
  hosts: meslab
  become: true
  gather_facts: false
  roles:
    - temp_folder
  tasks:
    - name: Remove the nodes, their volumes and the firewall's rules
      ansible.builtin.command:
        argv: [sh, "/etc/meslab/{{ meslab_project }}/remove"]
        removes: /etc/meslab/{{ meslab_project }}/remove
