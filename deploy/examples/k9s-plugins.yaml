# Shift-W in k9s says why the selected object's pods died. Copy this file to ~/.config/k9s/plugins/epitaph.yaml.
plugins:
  epitaph-why:
    shortCut: Shift-W
    description: Why it died
    scopes: [pods, jobs, cronjobs, deployments, statefulsets, daemonsets]
    command: sh
    background: false
    # The names are arguments, so that the shell never reads them.
    args: [-c, '"$@" 2>&1 | less -c -+F', sh, kubectl, epitaph, why, --context, $CONTEXT, --namespace, $NAMESPACE, $RESOURCE_NAME/$NAME]
  epitaph-why-node:
    shortCut: Shift-W
    description: Why it died
    scopes: [nodes]
    command: sh
    background: false
    args: [-c, '"$@" 2>&1 | less -c -+F', sh, kubectl, epitaph, why, --context, $CONTEXT, node/$NAME]
