---
- name: Read the user's groups
  ansible.builtin.command:
    argv: [id, --groups, --name, "{{ engine_user }}"]
  register: engine_groups
  changed_when: false
  check_mode: false

- name: Add the user to the group docker
  when: "'docker' not in engine_groups.stdout.split()"
  block:
    - name: Record the membership, which down.yml removes
      ansible.builtin.copy:
        content: ""
        dest: /etc/meslab/.joined-{{ engine_user }}
        mode: "0644"

    # Ansible's module `user` cannot change an account that comes from a directory service.
    - name: Add the user to the group
      ansible.builtin.command:
        argv: [gpasswd, --add, "{{ engine_user }}", docker]
      changed_when: true
