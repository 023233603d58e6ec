---
- name: Copy the agents' seccomp profile
  ansible.builtin.copy:
    src: "{{ role_path }}/../../../compose/seccomp.json"
    dest: /etc/meslab/{{ meslab_project }}/
    mode: "0644"

- name: Install the nodes' files
  ansible.builtin.include_tasks: files.yml
  when: meslab_files | default({}) | length > 0 or meslab_secrets | default({}) | length > 0

- name: Write the compose file
  ansible.builtin.template:
    src: compose.yaml.j2
    dest: /etc/meslab/{{ meslab_project }}/compose.yaml
    mode: "0600"

- name: Start the nodes
  ansible.builtin.script: start {{ meslab_project | quote }} {{ nodes_kept | join(' ') | quote }} {{ engine_found.compose }}
  register: nodes_start
  changed_when: "'changed' in nodes_start.stdout_lines"

- name: Wait for the nodes
  ansible.builtin.include_tasks: wait.yml
  when: nodes_patience | int > 0 and not ansible_check_mode
